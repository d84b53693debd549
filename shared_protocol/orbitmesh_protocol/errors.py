"""The one exception whose text is meant for the user."""


class OrbitmeshError(Exception):
    """A failure that the user can act on: the message names the cause and the next step."""
