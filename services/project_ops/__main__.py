from ..common.service import run_service
from .service import project_ops

run_service("project_ops", project_ops)
