"""Asking the server, and reading its replies."""


def post(client, lines, model=0, **query):
    inputs = [{"id": model, "src": line} for line in lines]
    return client.post("/translator/translate", json=inputs, params=query)


def texts(reply):
    assert reply.status_code == 200, reply.text
    return [answer["tgt"] for answer in reply.json()[0]]


def assert_fails(reply, status, message):
    assert (reply.status_code, reply.json()["status"]) == (status, "error")
    assert message in reply.json()["error"]
