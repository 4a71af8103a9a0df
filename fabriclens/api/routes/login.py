"""From a command's credentials to a browser's session."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from fabriclens.api.authentication import SESSION_COOKIE, Authenticator
from fabriclens.api.middleware import caller_in
from fabriclens.api.sign_in_page import TARGET_COOKIE, notice, target_of
from fabriclens.model.access import Login, Serial, SerialState
from fabriclens.model.errors import DeniedError
from fabriclens.model.times import moment


def login_routes(authenticator: Authenticator, dashboard_url: str) -> APIRouter:
    routes = APIRouter(tags=["access"])

    @routes.post("/api/v1/login")
    def link(request: Request) -> Login:
        """A short-lived link that signs the caller in to the dashboard, once."""
        if (caller := caller_in(request)).session:
            raise DeniedError("a session cannot prolong itself; run `fabriclens login`")
        ticket, until = authenticator.link_for(caller)
        path = f"/login?ticket={ticket}"
        url = dashboard_url.rstrip("/") + path if dashboard_url else None
        return Login(path=path, url=url, until=moment(round(until)), user=caller.name, role=caller.role)

    @routes.get("/login", response_class=RedirectResponse, status_code=303)
    def sign_in(request: Request, ticket: str = "") -> RedirectResponse:
        """Trade a link's ticket for a session cookie."""
        private = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
        answer = RedirectResponse(target_of(request), 303, private)
        answer.set_cookie(
            SESSION_COOKIE,
            authenticator.session_for(ticket),
            max_age=round(authenticator.config.session_hours * 3600),
            httponly=True,
            samesite="lax",
            secure=request.url.scheme == "https" or dashboard_url.startswith("https"),
        )
        answer.delete_cookie(TARGET_COOKIE)
        return answer

    @routes.post("/logout", response_class=HTMLResponse)
    def sign_out(request: Request) -> Response:
        """End the caller's session."""
        if not (session := caller_in(request).session):
            return notice("No session", "you did not sign in by a link, so there is no session to end", 200)
        authenticator.end(session)
        answer = notice("Signed out", "your session has ended", 200, with_steps=True)
        answer.delete_cookie(SESSION_COOKIE)
        return answer

    @routes.post("/api/v1/serials")
    def serials(serial: Serial) -> SerialState:
        """For the other servers of this database: has this link been used, or this session been ended?"""
        return SerialState(was_spent=authenticator.spent.was_spent(serial))

    return routes
