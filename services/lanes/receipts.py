"""What is kept of each project's checks. The caller supplies the transaction."""

from sqlite3 import Connection

from ally_protos.v1.receipt_pb2 import CheckRecords

MAX_RECEIPTS = 20_000


def put(db: Connection, records: CheckRecords) -> None:
    rows = [(records.folder, it.task, it.SerializeToString()) for it in records.receipts]
    db.executemany("REPLACE INTO receipts VALUES (?, ?, ?)", rows)
    db.execute(
        """
        DELETE FROM receipts
        WHERE rowid <= (SELECT rowid FROM receipts ORDER BY rowid DESC LIMIT 1 OFFSET ?)
        """,
        (MAX_RECEIPTS,),
    )
    if records.HasField("authorship"):
        row = records.folder, records.authorship.SerializeToString()
        db.execute("REPLACE INTO authorships VALUES (?, ?)", row)


def get(db: Connection, folder: str) -> CheckRecords:
    records = CheckRecords(folder=folder)
    for (stored,) in db.execute("SELECT record FROM receipts WHERE folder = ?", (folder,)):
        records.receipts.add().ParseFromString(stored)
    for (stored,) in db.execute("SELECT record FROM authorships WHERE folder = ?", (folder,)):
        records.authorship.ParseFromString(stored)
    return records
