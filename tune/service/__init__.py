"""The sweep service. The store is its only record, so it can be killed and started again at any time.

client <- HTTP -> api, browser -> submissions (in the store) <- supervisor -> job
"""

DEFAULT_PORT = 8642
