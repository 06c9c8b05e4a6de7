"""The fault run: three workers on one PostgreSQL serve sessions while a seeded schedule breaks things.

worker    a Host behind HTTP, with a model and two tools that log what they do
clients   tenants who prompt, approve and follow events, and keep all that they see
faults    the workers' processes, and the schedule
checker   holds what was seen and done against the promises
plants    faults to build into the workers, to show that the checker finds them
"""
