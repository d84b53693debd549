"""What a server takes on unless it is told otherwise."""

from orbitmesh_protocol.messages import Limits

from ..inputs.picture import MAX_PIXELS

LIMITS = Limits(upload_bytes=512 * 10**6, picture_pixels=MAX_PIXELS, queue_length=100, quota_bytes=20 * 10**9)
