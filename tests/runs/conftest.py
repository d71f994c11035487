from tests.training.conftest import registry, rig, tiny

__all__ = ["registry", "rig", "tiny"]
