//! The hive, with real daemons and databases.
