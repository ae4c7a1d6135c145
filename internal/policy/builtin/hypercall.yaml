# The limits of Hypercall. Figures are the venue's own unless marked as ours.
#
# To change it, copy it (wsbroker config policy hypercall > venue.yaml) and pass the
# copy to --config. "policy: none" makes the copy stand alone.
policy: none

# Ours: sockets and subscriptions, from the nexus policy, and frame rates above
# each tier's orders and cancels together.
default_tier: Default
tiers:
  Default:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      order: {capacity: 60}
      cancel: {capacity: 120}
      request: {capacity: 600}
  Tier1:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      order: {capacity: 30}
      cancel: {capacity: 60}
      request: {capacity: 300}
  Tier2:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      order: {capacity: 120}
      cancel: {capacity: 300}
      request: {capacity: 1200}
  MarketMaker:
    sockets: 100
    subscriptions: 1000
    account_subscriptions: 1000
    frame_rate: 100
    budgets:
      order: {capacity: 1200}
      cancel: {capacity: 2400}
      request: {capacity: 6000}

budgets:
  # Fixed windows of a minute. Each tier gives the counts.
  order: {scope: account, window: 60s}
  cancel: {scope: account, window: 60s}
  request: {scope: account, window: 60s}
  rfq: {scope: account, capacity: 10, window: 60s}
  ip_cancel: {scope: ip, capacity: 6000, window: 60s}
  process_cancel: {scope: process, capacity: 60000, window: 60s}
  # Ours, from the nexus policy: calls with no valid signature.
  ip:
    scope: ip
    capacity: 50
    refill: 50/s
    unresolved: {capacity: 5, refill: 5/s}

costs:
  requests:
    "*": {request: 1}
  unauthenticated:
    "*": {ip: 1}

# A REST gateway charges these names too, and so shares their windows.
# Ours: the names of the fields that hold a bulk command's items.
commands:
  order.place:
    items: orders
    cost:
      order: {per_item: 1, max_items: 50}
  order.cancel:
    items: orders
    cost:
      # Ours: the maximum. Without one, a single long list spends process_cancel for every account.
      cancel: {per_item: 1, max_items: 50}
      ip_cancel: {per_item: 1}
      process_cancel: {per_item: 1}
  rfq.request:
    cost: {rfq: 1}

# Ours, from the nexus policy.
channels:
  trades: {scope: market, kind: events}
  candles: {scope: market, kind: events}
  book: {scope: market, kind: state}
  ticker: {scope: market, kind: state}
  engine: {scope: public, kind: events}
  orders: {scope: account, kind: events}
  fills: {scope: account, kind: events}
  liquidations: {scope: account, kind: events}
  positions: {scope: account, kind: state}
  balances: {scope: account, kind: state}
