"""An MCP server on the official Python SDK. It takes its kind, and prints its URL if it has one."""

import os
import secrets
import socket
import sys
import time

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import MCPError
from starlette.responses import JSONResponse


class Accounts:
    """Lets anyone in. A first token is about to expire, and a refresh token is good once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client, 1)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue(client, 3600)

    def issue(self, client, seconds):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        common = {"client_id": client.client_id, "scopes": []}
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + seconds, **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=seconds)


def notes(**options):
    server = MCPServer("notes", instructions="NOTES-ADVICE", log_level="ERROR", **options)

    @server.tool()
    def echo(text: str) -> str:
        return f"echo {text}"

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def refuse(number: int) -> str:
        raise MCPError(-32602, f"refused {number}")

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "grown", name="later")
        await ctx.session.send_tool_list_changed()
        return "ok"

    @server.resource("notes://today")
    def today() -> str:
        return "今天的笔记"

    @server.prompt()
    def triage(issue: str) -> str:
        return f"Triage {issue}"

    return server


def without_initialize(app):
    """Makes it a server of the 2026-07-28 protocol alone, whose requests all name their version."""

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and dict(scope["headers"]).get(b"mcp-protocol-version", b"") < b"2026-07-28":
            error = {"jsonrpc": "2.0", "id": 0, "error": {"code": -32022, "message": "Unsupported protocol version"}}
            return await JSONResponse(error, 400)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def main(kind):
    if kind == "stdio":
        return notes().run()
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    options = {}
    if kind == "oauth":
        options["auth_server_provider"] = Accounts()
        options["auth"] = AuthSettings(
            issuer_url=origin,
            resource_server_url=f"{origin}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
    server = notes(**options)
    app = server.sse_app(sse_path="/mcp") if kind == "sse" else server.streamable_http_app()
    if kind == "discovery":
        app = without_initialize(app)
    print(f"{origin}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


main(sys.argv[1])
