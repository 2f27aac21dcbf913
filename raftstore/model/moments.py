"""A time in a request or a reply. It always has a zone, so OpenAPI gives it the format `date-time`."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

Moment = Annotated[datetime, Meta(tz=True)]
