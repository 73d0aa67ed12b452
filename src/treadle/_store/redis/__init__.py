"""The store on Redis or Valkey. `lua/shared/base.lua` describes its keys."""
