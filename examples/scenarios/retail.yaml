# A retail exchange: many browsers on a few popular markets, phones that come and go, and some orders.
#
#   wsbroker load --scenario examples/scenarios/retail.yaml --report retail.html
name: retail exchange
duration: 30s

feed:
  - channel: trades
    markets: 100
    rate: 60/s
    skew: 1                                   # a few markets draw most trades, and most viewers
    size: 120-300
    burst: {every: 10s, for: 1s, times: 4}    # news
  - {channel: depth, kind: book, markets: 100, entries: 200, rate: 1000/s, skew: 1}
  - {channel: ticker, markets: 100, rate: 100/s, skew: 1}
  - {channel: candles, period: 1m, markets: 100, rate: 10/s, skew: 1}
  - {channel: fills, rate: 20/s}              # over all the accounts that subscribe

backend: {delay: 2ms}

groups:
  - name: browsers
    clients: 1200
    churn: 5/s
    subscribe:
      - {channel: trades, markets: 1}
      - {channel: depth, markets: 1, depth: 25, interval: 250ms}
      - {channel: ticker, markets: 5, interval: 1s}
      - {channel: candles, markets: 1}

  - name: traders
    clients: 200
    subscribe:
      - {channel: depth, markets: 2, depth: 10, interval: 100ms}
      - {channel: fills}
    commands:
      - {method: order.place, rate: 12/m, params: '{"market":"$market","side":"buy","size":"1"}'}
    thresholds: {p99: 500ms, command_p99: 500ms}

  - name: phones
    clients: 400
    churn: 20/s
    subscribe:
      - {channel: ticker, markets: 10, interval: 1s}

  - name: phones on a bad link
    clients: 20
    read_rate: 2KiB
    subscribe:
      - {channel: trades, markets: 5}
      - {channel: depth, markets: 1}

# These bind every group but the slow one. A view's interval counts towards its delay.
thresholds: {p99: 1500ms, lost: 0, closes: 0, command_errors: 0}
