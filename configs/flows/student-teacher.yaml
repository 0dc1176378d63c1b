# Student-teacher networks at a reduced size, plain beside noisy
version: 1
experiment: student-teacher
