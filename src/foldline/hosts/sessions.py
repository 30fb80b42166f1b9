"""A host's own identifier for a history. It links a conversation's branches across the host's compactions."""

from collections.abc import Mapping

from msgspec import Struct


class Session(Struct, frozen=True):
    id: str
    agent: str = ""  # the id of a subagent within the session
    parent: str = ""  # the id of the session that started this one
    project: str = ""


class SessionHeaders(Struct, frozen=True):
    """The lower-case names of the request headers that identify a session. A header that is never sent is empty."""

    session: str
    agent: str = ""
    parent: str = ""
    user_agent_prefix: str = ""  # identifies a host whose requests may have no session header

    def matches_request(self, headers: Mapping[str, str]) -> bool:
        has_user_agent = self.user_agent_prefix and headers.get("user-agent", "").startswith(self.user_agent_prefix)
        return bool(headers.get(self.session) or has_user_agent)

    def parse_session(self, headers: Mapping[str, str]) -> Session | None:
        session_id = headers.get(self.session)
        if not session_id:
            return None
        return Session(session_id, headers.get(self.agent, ""), headers.get(self.parent, ""))
