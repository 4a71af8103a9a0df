"""The corner of each page that says who is signed in."""

from html import escape

from fabriclens.model.access import Caller
from fabriclens.service.access.accounts import name_of


def account_box(caller: Caller) -> str:
    name = name_of(caller)
    who = f"{escape(name)} ({caller.role})" if name else "an operator"
    button = "<button>Sign out</button>" if caller.session else ""
    return f'<form id="account" method="post" action="/logout"><span>Signed in as {who}</span>{button}</form>'
