"""Cost profiles: how fast a broker is, and how much memory it needs."""

from rabbitsim.profiles.model import Profile, load_profile

__all__ = ["Profile", "load_profile"]
