# A market makers' venue: few clients, whole books at full speed, and a steady flow of quotes.
#
#   wsbroker load --scenario examples/scenarios/market-makers.yaml --report makers.html
name: market makers' venue
duration: 30s

feed:
  - channel: depth
    kind: book
    markets: 40
    entries: 1000
    rate: 2000/s
    skew: 0.5
    burst: {every: 15s, for: 2s, times: 3}
  - {channel: trades, markets: 40, rate: 200/s, skew: 0.5}
  - {channel: open_orders, scope: account, kind: table, entries: 100, rate: 400/s}
  - {channel: fills, rate: 100/s, size: 200-400}

backend: {delay: 1ms}

groups:
  - name: makers
    clients: 30
    tier: MarketMaker
    subscribe:
      - {channel: depth, markets: 10}
      - {channel: trades, markets: 10}
      - {channel: open_orders}
      - {channel: fills}
    commands:
      - {method: order.place, rate: 15/s, params: '{"market":"$market","side":"sell","price":"1000.10","size":"5"}'}
      - {method: order.cancel, rate: 15/s, params: '{"market":"$market","order_id":"o1"}'}

  - name: takers
    clients: 60
    churn: 30/m
    subscribe:
      - {channel: depth, markets: 3, depth: 10}
      - {channel: fills}
    commands:
      - {method: order.place, rate: 1/s, params: '{"market":"$market","side":"buy","size":"1"}'}

  - name: data vendors
    clients: 4
    tier: MarketMaker
    subscribe:
      - {channel: trades, markets: "*"}
      - {channel: depth, markets: 40, depth: 100, interval: 1s}
    thresholds: {p99: 1500ms}

thresholds: {p99: 250ms, command_p99: 250ms, command_errors: 0, lost: 0, out_of_sync: 0, closes: 0}
