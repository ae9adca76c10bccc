"""Results in forms that are short to compare."""


def rows(db, script, **params):
    return list(
        zip(*(column.to_pylist() for column in db.sql(script, params).columns), strict=True)
    )


def value(db, script, **params):
    [(only,)] = rows(db, script, **params)
    return only


def plan(db, script, **params):
    return "\n".join(db.sql(script, params)["plan"].to_pylist())
