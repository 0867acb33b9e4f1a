version: "3.1"

nlu:
- intent: greet
  examples: |
    - hello there
    - hi, good morning
- intent: goodbye
  examples: |
    - ok, bye
    - goodbye for now
- intent: book_ticket
  examples: |
    - a ticket from [Liverpool]{"entity": "city", "role": "from"} to [Cambridge]{"entity": "city", "role": "to"}, please
    - book a train to [London]{"entity": "city", "role": "to"} on [Monday](day)
    - I need a seat from [York]{"entity": "city", "role": "from"} [tomorrow](day)
- intent: cancel_booking
  examples: |
    - please cancel [RW2268](reference)
    - I want a refund
- intent: faq/bicycles
  examples: |
    - may I take a bike on board?
- intent: faq/wifi
  examples: |
    - is the wifi free?
