//! Carries out commands on EC2.
