"""For a team's own locustfile. Importing this imports Locust, which patches the process for gevent.

from locust import task
from tokenplan.locust import LLMUser

class Chat(LLMUser):
    model = "my-model"

    @task
    def ask(self):
        self.generate("Why is the sky blue?", output_tokens=100)
"""

from tokenplan.loadgen.worker.own_locustfile import LLMUser, Reply

__all__ = ["LLMUser", "Reply"]
