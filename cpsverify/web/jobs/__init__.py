"""A process for each job, under limits on time, memory and concurrency."""
