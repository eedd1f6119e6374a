from ..common.service import run_service
from .service import bridge

run_service("bridge", bridge)
