version: "3.1"

nlu:
- intent: 问候
  examples: |
    - 你好呀
    - 您好，在吗
- intent: 告别
  examples: |
    - 好的，再见
- intent: 订票
  examples: |
    - 订一张从[天津]{"entity": "city", "role": "from"}到[重庆]{"entity": "city", "role": "to"}的票
    - 帮我买[明天](day)去[西安]{"entity": "city", "role": "to"}的车票
- intent: 查天气
  examples: |
    - [重庆](city)[明天](day)天气怎么样
    - [武汉](city)会下雨吗
- intent: faq/行李
  examples: |
    - 能带几件行李
- intent: faq/退票
  examples: |
    - 退票怎么收费
