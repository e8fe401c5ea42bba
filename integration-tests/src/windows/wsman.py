"""A WS-Management server for remote shells, with NTLM and the default limits of Windows.

Usage: wsman.py ADDRESS PORT PWSH [CERTIFICATE KEY], with the accounts in NTLM_USER_FILE.
"""

import hashlib
import os
import queue
import socketserver
import ssl
import subprocess
import sys
import threading
import uuid
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import spnego
from spnego.channel_bindings import GssChannelBindings
from spnego.exceptions import SpnegoError

ADDRESS, PORT, PWSH, *TLS = sys.argv[1:]
SHELL = "http://schemas.microsoft.com/wbem/wsman/1/windows/shell"
LONGEST_ENVELOPE = 153_600
LONGEST_COMMAND_LINE = 8191
# Far shorter than clients ask for, so that they often meet the fault that means "nothing yet".
RECEIVE_SECONDS = 0.5


class Fault(Exception):
    def __init__(self, subcode: str, number: int, reason: str) -> None:
        self.xml = (
            f"<s:Fault><s:Code><s:Value>s:Receiver</s:Value><s:Subcode><s:Value>w:{subcode}</s:Value>"
            f"</s:Subcode></s:Code><s:Reason><s:Text>{reason}</s:Text></s:Reason><s:Detail><f:WSManFault "
            f'xmlns:f="http://schemas.microsoft.com/wbem/wsman/1/wsmanfault" Code="{number}"/></s:Detail>'
            "</s:Fault>"
        )


class Command:
    def __init__(self, line: str) -> None:
        program, *arguments = line.split()
        if len(line) > LONGEST_COMMAND_LINE or program.removesuffix(".exe") != "powershell":
            raise Fault("InternalError", 2147942402, "The command line is too long, or names no program.")
        # On Windows its name alone makes a file a program.
        for upload in Path(os.environ["TMPDIR"]).glob("*.exe"):
            upload.chmod(0o755)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([PWSH, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        self.output: queue.Queue[tuple[str, bytes]] = queue.Queue()
        self.open_streams = 2
        for stream in [("stdout", self.process.stdout), ("stderr", self.process.stderr)]:
            threading.Thread(target=self.collect, args=stream, daemon=True).start()

    def collect(self, name: str, stream: IO[bytes]) -> None:
        while data := stream.read(16_384):
            self.output.put((name, data))
        self.output.put((name, b""))

    def send(self, data: bytes, is_last: bool) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(data)
        except BrokenPipeError:
            raise Fault("InternalError", 232, "The pipe is being closed.") from None
        if is_last:
            self.process.stdin.close()

    def receive(self, command_id: str) -> str:
        try:
            name, data = self.output.get(timeout=RECEIVE_SECONDS)
        except queue.Empty:
            raise Fault("TimedOut", 2150858793, "The operation did not complete in time.") from None
        self.open_streams -= not data
        state, code = "Running", ""
        if not self.open_streams:
            state, code = "Done", f"<rsp:ExitCode>{self.process.wait()}</rsp:ExitCode>"
        return (
            f'<rsp:ReceiveResponse><rsp:Stream Name="{name}" CommandId="{command_id}">'
            f'{b64encode(data).decode()}</rsp:Stream><rsp:CommandState CommandId="{command_id}" '
            f'State="{SHELL}/CommandState/{state}">{code}</rsp:CommandState></rsp:ReceiveResponse>'
        )


SHELLS: dict[str, dict[str, Command]] = {}


def perform(request: ElementTree.Element) -> str:
    verb = request.findtext(".//{*}Action", "").rsplit("/")[-1]
    new_id = str(uuid.uuid4()).upper()
    if verb == "Create":
        SHELLS[new_id] = {}
        selector = f'<w:SelectorSet><w:Selector Name="ShellId">{new_id}</w:Selector></w:SelectorSet>'
        return f"{selector}<rsp:Shell><rsp:ShellId>{new_id}</rsp:ShellId></rsp:Shell>"
    shell_id = request.findtext(".//{*}Selector[@Name='ShellId']", "")
    commands = SHELLS[shell_id]
    if verb == "Command":
        commands[new_id] = Command(
            " ".join(part.text or "" for part in request.findall(".//{*}CommandLine/*"))
        )
        return f"<rsp:CommandResponse><rsp:CommandId>{new_id}</rsp:CommandId></rsp:CommandResponse>"
    if verb == "Delete":
        for command in SHELLS.pop(shell_id).values():
            command.process.kill()
        return ""
    (addressed,) = request.findall(".//*[@CommandId]")
    command_id = addressed.attrib["CommandId"]
    if verb == "Receive":
        return commands[command_id].receive(command_id)
    if verb == "Send":
        commands[command_id].send(b64decode(addressed.text or ""), addressed.get("End") == "true")
    else:
        commands.pop(command_id).process.kill()
    return f"<rsp:{verb}Response/>"


def channel_bindings() -> GssChannelBindings | None:
    if not TLS:
        return None
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(Path(TLS[0]).read_text())).digest()
    return GssChannelBindings(application_data=b"tls-server-end-point:" + digest)


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    login: spnego.ContextProxy | None = None

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if challenge := self.challenge():
            return self.reply(401, "", challenge)
        if len(body) > LONGEST_ENVELOPE:
            return self.reply(413, "")
        request = ElementTree.fromstring(body)
        message_id = request.findtext(".//{*}MessageID")
        try:
            status, content = 200, perform(request)
        except Fault as fault:
            status, content = 500, fault.xml
        except KeyError:
            status, content = 500, Fault("InvalidSelectors", 2150858843, "There is no such shell.").xml
        self.reply(
            status,
            '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" '
            'xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" '
            f'xmlns:w="http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd" xmlns:rsp="{SHELL}"><s:Header>'
            f"<a:RelatesTo>{message_id}</a:RelatesTo></s:Header>"
            f"<s:Body>{content}</s:Body></s:Envelope>",
        )

    def challenge(self) -> str | None:
        """None once this connection has logged in."""
        token = b64decode(self.headers.get("Authorization", "").removeprefix("Negotiate "))
        if token.startswith(b"NTLMSSP\0\1"):
            self.login = spnego.server(protocol="ntlm", channel_bindings=channel_bindings())
        elif token and self.login and self.login.complete:
            # The answer to a challenge that another connection was given.
            self.login = None
        try:
            if token and self.login and (answer := self.login.step(token)):
                return f"Negotiate {b64encode(answer).decode()}"
        except SpnegoError as error:
            self.log_error("%s", error)
            self.login = None
        return None if self.login and self.login.complete else "Negotiate"

    def reply(self, status: int, text: str, challenge: str | None = None) -> None:
        self.send_response_only(status)
        if challenge:
            self.send_header("WWW-Authenticate", challenge)
        self.send_header("Content-Type", "application/soap+xml;charset=UTF-8")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        """Leaves out the look-up of the address's name."""
        socketserver.TCPServer.server_bind(self)


server = Server((ADDRESS, int(PORT)), Connection)
if TLS:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(TLS[0], TLS[1])
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
