"""The commands and settings of the deployment page, so that the tests do just what it says."""

import re

from tests.support import ROOT

PAGE = (ROOT / "docs/operations/deployment.md").read_text()


def block(words):
    """The one block of code that has them."""
    [found] = (code for code in re.findall(r"^```\w*\n(.*?)^```", PAGE, re.M | re.S) if words in code)
    return found


def drop_in(purpose):
    """The file that `systemctl edit` would write for a row of the table, and its text."""
    [(unit, lines)] = re.findall(rf"^\| {re.escape(purpose)}.*? \| `(\S+)` \| (.*) \|$", PAGE, re.M)
    name = re.sub(r"\W", "-", purpose)
    text = "\n".join(["[Service]", *re.findall("`(.*?)`", lines), ""])
    return f"/etc/systemd/system/{unit}.service.d/{name}.conf", text
