"""The workers, and the way to them. Only this package knows of Ray.

A call goes from the user's process (`link`) through the process that talks to Ray (`relay`) to an
`actor`, whose `keeper` runs it. `simulated` stands in for the first three.
"""
