"""The control loop on a real Kubernetes cluster.

api, hpas, lease, ballast    the API server, and what is written to it
handback                     back to plain HPA, on exit or by the watchdog
settings, prometheus, feeds  queries, and their answers as arrays
roster                       which HPAs are managed, and why the others are not
plant, outlook, loop         the control loop, and what it asks for
journal, rows, notices       what is logged
session                      one tick of all this
"""
