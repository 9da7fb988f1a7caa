//! What a broker does: produce, fetch, views, routing and administration.
