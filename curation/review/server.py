"""Who may use the app: this machine's browser, with the token. Nothing is loaded from anywhere else."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from curation.errors import CurationError
from curation.review import pages, templates
from curation.review.session import Session

LOOPBACK = "127.0.0.1"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # faces stay out of the browser's disk cache
}


def make_app(session: Session, token: str) -> Flask:
    """The token starts every path. A cookie would also be sent to every other port of this machine."""
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=1 << 20)
    app.extensions["review"] = session
    app.jinja_options = templates.OPTIONS
    app.jinja_env.filters |= templates.FILTERS
    app.register_blueprint(pages.pages, url_prefix=f"/{token}")

    @app.before_request
    def admit() -> None:
        # Any port will do for the host, since an ssh tunnel may have another at its near end.
        if urlsplit(f"//{request.host}").hostname not in (LOOPBACK, "localhost"):
            abort(403, "Open the app at 127.0.0.1.")
        if request.headers.get("Origin", own := f"http://{request.host}") != own:
            abort(403, "Only the app's own pages may use it.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the whole address that `curation review` printed.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    return app


@contextmanager
def listening(session: Session, port: int) -> Iterator[tuple[BaseWSGIServer, str]]:
    """The server, and the address to open."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its log of requests would hold the token and names
    try:
        listener = make_server(LOOPBACK, port, make_app(session, token), threaded=True)
    except SystemExit as error:  # which is how it reports a port that is taken
        raise CurationError(f"Cannot listen on port {port}: choose another --port.") from error
    with listener:
        yield listener, f"http://{LOOPBACK}:{listener.port}/{token}/"
