"""What runs in the fork server and its children. It may import the standard library and itself only.

server      forks children, and never sees a task or a solution
confine     rlimits, Landlock and seccomp, with the table in syscalls
solution    the child that runs the model's code
tester      the child that runs a task's tests, and calls the solution through remote
wire, codec messages, and the values in them
"""
