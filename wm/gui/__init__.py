"""A PySide6 application as an environment: screenshots out, clicks in, coverage as reward.

Three processes take part. The owner (`env`, `application`) never loads Qt. It starts a
`launcher`, which loads Qt once and forks a new process for every episode. That enters its
`confinement`, and then `driver` runs the user's application.
"""
