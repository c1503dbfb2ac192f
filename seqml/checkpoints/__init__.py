"""Saving a running trial, so that it goes on with the bits of an unbroken one."""
