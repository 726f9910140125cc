"""Makes it safe to send moto a call twice.

On a busy machine Go's AWS SDK now and then loses an answer, and repeats a call that has worked. AWS allows for that
with client tokens and error codes that Terraform knows. moto does not, so a create or a destroy would fail at random.
"""

from werkzeug.test import run_wsgi_app


def idempotent(application):
    """A WSGI application that gives the retry of a change the answer with which it has already succeeded."""
    answers = {}

    def answer_once(request, respond):
        call = request.get("HTTP_AMZ_SDK_INVOCATION_ID")  # The same in every attempt.
        if not call or request["REQUEST_METHOD"] in ("GET", "HEAD"):
            return application(request, respond)
        body, status, headers = answers.get(call) or run_wsgi_app(application, request, buffered=True)
        if status.startswith("2"):
            answers[call] = body, status, headers
        respond(status, headers.to_wsgi_list())
        return body

    return answer_once
