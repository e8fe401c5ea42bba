//! Every message, record and subject of Natron.
