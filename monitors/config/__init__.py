"""The config model. `detmon.jobs.config_file.load_config` reads one from a YAML file."""

from detmon.monitors.config.monitor import Config

__all__ = ["Config"]
