"""A provider with the file and batch routes of OpenAI and Anthropic. A batch ends at once, and echoes each prompt."""

import json
import re
import threading
from email.parser import BytesParser
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_SHUTDOWN_POLL_INTERVAL_SECONDS = 0.01


class FileProvider(ThreadingHTTPServer):
    """`build_output` returns the model's text for a request body, or its content blocks."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = b""
        self.objects = {}
        self.contents = {}
        self.build_output = lambda body: get_prompt(body)
        threading.Thread(target=self.serve_forever, args=[_SHUTDOWN_POLL_INTERVAL_SECONDS], daemon=True).start()

    def add_object(self, prefix, content=b"", **fields):
        object_id = f"{prefix}_{len(self.contents)}"
        self.contents[object_id] = content
        self.objects[object_id] = {"id": object_id, **fields}
        return self.objects[object_id]

    def build_reply(self, path, body):
        text = self.build_output(body)
        if path.endswith("/messages"):
            content = [{"type": "text", "text": text}] if isinstance(text, str) else text
            return {"type": "message", "role": "assistant", "content": content}
        if path.endswith("/responses"):
            content = [{"type": "output_text", "text": text}] if isinstance(text, str) else text
            return {"object": "response", "output": [{"type": "message", "role": "assistant", "content": content}]}
        return {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}]}

    def create_file(self, content_type, body):
        message = BytesParser(policy=HTTP).parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
        (part,) = (part for part in message.iter_parts() if part.get_filename())
        content = part.get_payload(decode=True)
        return self.add_object("file", content, filename=part.get_filename(), mime_type=part.get_content_type())

    def complete_upload(self, upload_id, part_ids):
        upload = self.objects[upload_id]
        content = b"".join(self.contents[part_id] for part_id in part_ids)
        assert len(content) == upload["bytes"]
        return upload | {"file": self.add_object("file", content, filename=upload["filename"])}

    def create_openai_batch(self, request):
        lines = list(map(json.loads, self.contents[request["input_file_id"]].splitlines()))
        responses = {
            line["custom_id"]: {"status_code": 200, "body": self.build_reply(line["url"], line["body"])}
            for line in lines
        }
        output = self.add_object("file", _encode_results("response", responses))
        counts = {"total": len(lines), "completed": len(lines), "failed": 0}
        return self.add_object("batch", **request, output_file_id=output["id"], request_counts=counts)

    def create_anthropic_batch(self, request):
        results = {
            line["custom_id"]: {"type": "succeeded", "message": self.build_reply("/messages", line["params"])}
            for line in request["requests"]
        }
        fields = {"processing_status": "ended", "request_counts": {"succeeded": len(results), "processing": 0}}
        batch = self.add_object("msgbatch", _encode_results("result", results), **fields)
        batch["results_url"] = f"{self.url}/v1/messages/batches/{batch['id']}/results"
        return batch

    def list_files(self, query):
        files = [file for file in self.objects.values() if file["id"].startswith("file")]
        start = [file["id"] for file in files].index(query["after"]) + 1 if "after" in query else 0
        page = files[start : start + int(query.get("limit", 20))]
        return {"data": page, "has_more": start + len(page) < len(files), "last_id": page[-1]["id"] if page else None}


def get_prompt(body):
    prompt = body.get("input") or body["messages"]
    return prompt if isinstance(prompt, str) else prompt[-1]["content"]


def _encode_results(key, values):
    lines = [json.dumps({"custom_id": custom_id, key: value}) + "\n" for custom_id, value in values.items()]
    return "".join(reversed(lines)).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received += body
        path = re.sub(r"^/openai(/v1)?", "/v1", urlsplit(self.path).path)
        if path == "/v1/files" or path.endswith("/parts"):
            self._send_body(self.server.create_file(self.headers["content-type"], body))
        elif path == "/v1/batches":
            self._send_body(self.server.create_openai_batch(json.loads(body)))
        elif path == "/v1/messages/batches":
            self._send_body(self.server.create_anthropic_batch(json.loads(body)))
        elif path.endswith("/complete"):
            self._send_body(self.server.complete_upload(path.split("/")[3], json.loads(body)["part_ids"]))
        elif path.endswith("/search"):
            self._send_body({"data": [{"content": [{"type": "text", "text": json.loads(body)["query"]}]}]})
        elif path.startswith(("/v1/uploads", "/v1/vector_stores")):
            self._send_body(self.server.add_object("object", **json.loads(body)))
        else:
            self._send_body(self.server.build_reply(path, json.loads(body)))

    def do_GET(self):
        url = urlsplit(self.path)
        if match := re.search(r"/(\w+_\d+)(/\w+)?$", url.path):
            self._send_body((self.server.contents if match[2] else self.server.objects)[match[1]])
        else:
            self._send_body(self.server.list_files(dict(parse_qsl(url.query))))

    def do_DELETE(self):
        self._send_body(self.server.objects.pop(self.path.rpartition("/")[2]))

    def _send_body(self, value):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-type", "application/binary" if body is value else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
