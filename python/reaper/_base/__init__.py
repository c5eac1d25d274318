"""What every other package builds on: processes, deadlines, helper programs, paths, reports and the log."""
