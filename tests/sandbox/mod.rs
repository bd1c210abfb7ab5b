//! Both sandboxes, and secrets.

mod confinement;
mod secrets;
