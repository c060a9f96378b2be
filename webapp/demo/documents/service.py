"""Accepts a packing list now, and checks it later."""

import logging

import psycopg

from webapp import Identity, db, live
from webapp.demo.documents import packing_list, repository, rules
from webapp.demo.shipments import service as shipments
from webapp.demo.users.model import ROLE, User
from webapp.demo.validation import required_text

log = logging.getLogger("headwater.demo")
_TOPIC = "demo:uploads"


@live.topic_rule
def _may_join(identity: Identity, topic: str) -> bool:
    # Every demo user may join, as each message names the one who is to get it.
    return identity.role == ROLE and topic == _TOPIC


def upload(user: User, shipment_id: int, name: str, content: bytes) -> int:
    name = required_text("The file's name", name, 200)
    fields = packing_list.extract(content)
    with db.transaction():
        shipments.require(user, shipment_id)
        document_id = repository.add(shipment_id, name, fields)
        repository.enqueue(document_id, user.id)
    return document_id


def check_next() -> bool:
    """Do one job, if there is one. Its checks, status and notification commit together."""
    with db.transaction() as tx:
        if (job := repository.take_job()) is None:
            return False
        try:
            with db.transaction():
                status = "verified" if _run_checks(job) else "rejected"
        except psycopg.OperationalError:
            raise  # Not the document's fault, so the job goes back in the queue.
        except Exception:
            # Put back, it would fail again and hold up every job behind it.
            log.exception("a document could not be checked")
            status = "rejected"
        repository.set_status(job.document_id, status)
        tx.publish(_TOPIC, {"name": job.name, "status": status}, recipient=job.uploader_id)
    return True


def _run_checks(job: repository.Job) -> bool:
    booking = repository.booking(job.shipment_id)
    checks = [
        {"organisation_id": node["organisation_id"], "node_id": node["id"], **check._asdict()}
        for node in repository.nodes(job.document_id)
        for check in rules.check(node["field"], node["value"], booking)
    ]
    repository.add_checks(checks)
    return all(check["passed"] for check in checks)
