import pytest


@pytest.fixture
def documents(sql, installed):
    """A watched table that any signed-in user may read."""
    sql.execute("""
        create table documents (id int primary key, shipment_id int, name text);
        grant select on documents to authenticated;
        select headwater.watch('documents')""")
