version: "3.1"

nlu:
- intent: greet
  examples: |
    - hello
    - hi there
    - good morning
    - good evening
    - hey
    - hello, is anyone there?
    - hi, good afternoon
    - hey, good to see you

- intent: goodbye
  examples: |
    - bye
    - goodbye
    - see you later
    - that is all, bye
    - thanks, goodbye
    - have a nice day
    - bye for now
    - I have to go now

- intent: book_ticket
  examples: |
    - I need a ticket to [Leeds]{"entity": "city", "role": "to"}
    - book a seat from [York]{"entity": "city", "role": "from"} to [London]{"entity": "city", "role": "to"}
    - a single from [Bristol]{"entity": "city", "role": "from"} to [Cardiff]{"entity": "city", "role": "to"} for [tomorrow](day), please
    - get me a train to [Glasgow]{"entity": "city", "role": "to"} on [Friday](day)
    - I want to travel from [London]{"entity": "city", "role": "from"} to [Edinburgh]{"entity": "city", "role": "to"} [today](day)
    - can I buy a ticket from [Leeds]{"entity": "city", "role": "from"} on [Monday](day)?
    - a return to [Bristol]{"entity": "city", "role": "to"}, please
    - book me a train from [Cardiff]{"entity": "city", "role": "from"} to [York]{"entity": "city", "role": "to"} on [Sunday](day)
    - I am going to [Manchester]{"entity": "city", "role": "to"} from [Glasgow]{"entity": "city", "role": "from"}
    - buy a ticket for [tomorrow](day)
    - reserve a seat to [Brum]{"entity": "city", "role": "to"} for [Saturday](day)
    - one ticket from [Edinburgh]{"entity": "city", "role": "from"} to [Birmingham]{"entity": "city", "role": "to"}
    - I need a train from [Manchester]{"entity": "city", "role": "from"} [today](day)
    - book a ticket to [York]{"entity": "city", "role": "to"} from [Oxford]{"entity": "city", "role": "from"}
    - a ticket from [Birmingham]{"entity": "city", "role": "from"} to [Oxford]{"entity": "city", "role": "to"} on [Tuesday](day)
    - I would like to book a trip

- intent: cancel_booking
  examples: |
    - cancel booking [KT4821](reference)
    - please cancel my ticket
    - I no longer need [ZB1937](reference)
    - call off my trip, the reference is [MM5502](reference)
    - I want a refund for [QA7710](reference)
    - cancel my reservation for [tomorrow](day)
    - can I get my money back for [HD0946](reference)?
    - refund my ticket, I cannot travel on [Friday](day)
    - drop the booking [PL3384](reference)
    - how do I cancel?

- intent: faq/bicycles
  examples: |
    - can I bring my bike?
    - are bicycles allowed on board
    - is there room for a bike
    - what does it cost to take a bicycle
    - do folding bikes need a space
    - where do I put my bicycle

- intent: faq/wifi
  examples: |
    - is there wifi on the train?
    - can I get online on board
    - what is the wifi password
    - does the internet cost anything
    - how do I connect to the wifi
    - do your trains have internet

- synonym: Birmingham
  examples: |
    - Brum
    - Bham

- regex: reference
  examples: |
    - \b[A-Z]{2}\d{4}\b

- lookup: city
  examples: |
    - Bham
    - Birmingham
    - Bristol
    - Brum
    - Cambridge
    - Cardiff
    - Edinburgh
    - Glasgow
    - Leeds
    - Liverpool
    - London
    - Manchester
    - Oxford
    - York

responses:
  utter_faq/bicycles:
  - text: Bicycles travel free in the last carriage.
  utter_faq/wifi:
  - text: Every train has free wifi, with no password.
