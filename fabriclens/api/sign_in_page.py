"""The page for a browser that is not let in, and the way back to where it was going."""

import html
import re
from urllib.parse import quote, unquote

from fastapi import Request
from fastapi.responses import HTMLResponse, Response

TARGET_COOKIE = "fabriclens_target"
TARGET_KEPT_S = 3600
# Self-contained, as the dashboard's own files are behind the door too.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · fabriclens</title>
<style>
  :root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }}
  main {{ max-width: 34rem; margin: 12vh auto; padding: 1rem 2rem; border: 1px solid #8886; }}
  main, code {{ border-radius: 8px; }}
  code {{ padding: 2px 6px; background: #8883; }}
</style>
<main><p><strong>fabriclens</strong></p><h1>{title}</h1>{body}</main>
</html>"""
_STEPS = """<ol>
<li>On the cluster, run <code>fabriclens login</code>.</li>
<li>Open the link that it prints in this browser. It works once.</li>
</ol>"""


def notice(title: str, text: str, status: int, *, with_steps: bool = False) -> Response:
    sentence = re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text[:1].upper() + text[1:]))
    body = f"<p>{sentence}.</p>{_STEPS * with_steps}"
    return HTMLResponse(_PAGE.format(title=title, body=body), status, {"Cache-Control": "no-store"})


def sign_in_page(request: Request, reason: str) -> Response:
    if request.method != "GET" or request.scope["path"] == "/login":
        return notice("Sign in", reason, 401, with_steps=True)
    page = notice("Sign in", "once signed in, you come to the page that you asked for", 401, with_steps=True)
    query = request.scope["query_string"].decode("latin-1")
    target = quote(request.scope["path"]) + f"?{query}" * bool(query)
    page.set_cookie(TARGET_COOKIE, quote(target, safe=""), TARGET_KEPT_S, httponly=True, samesite="lax")
    return page


def target_of(request: Request) -> str:
    """Always a page of this server."""
    target = unquote(request.cookies.get(TARGET_COOKIE, ""))
    return target if re.fullmatch(r"/[a-z]*/?(\?[!-~]*)?", target) and not target.startswith("//") else "/"
