"""Files whose cells have no declared type: CSV, JSON Lines and workbooks."""
