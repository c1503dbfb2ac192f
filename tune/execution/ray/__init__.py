"""Runs a sweep's jobs on plain Ray actors, each trial in a new process.

    job queue <-> dispatcher <-> driver <-> worker <-> trial_process
                  the sweep's    its child  an actor   its child

Ray changes the environment and signal handlers of the process that joins it, and ends that process when the
cluster is lost. So it gets a process of its own, the driver, and the sweep's process never imports it.
"""
