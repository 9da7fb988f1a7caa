//! Cluster metadata: records, their image and the controller's decisions.
