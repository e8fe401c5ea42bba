//! What exists in every account and region.
