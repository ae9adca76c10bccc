"""HTTP over a saved model. Importing this needs the extra `serve`."""

from relfit.errors import require

require("fastapi", "serve")
require("fastapi_offline", "serve")

from relfit.serve.following import TopicOptions  # noqa: E402
from relfit.serve.server import serve  # noqa: E402

__all__ = ["TopicOptions", "serve"]
