//! The tidegate.admin.v1 messages and services.
