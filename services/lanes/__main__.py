from ..common.service import run_service
from .service import service

run_service("lanes", service)
