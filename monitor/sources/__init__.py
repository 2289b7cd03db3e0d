"""From Kafka messages and files to the columns that the engine reads."""
