version: "3.1"

nlu:
- intent: 问候
  examples: |
    - 你好
    - 您好
    - 早上好
    - 晚上好呀
    - 嗨，在吗
    - 你好，有人吗
    - 下午好
    - 哈喽

- intent: 告别
  examples: |
    - 再见
    - 拜拜
    - 下次再聊
    - 没别的事了，再见
    - 谢谢，拜拜
    - 我先走了
    - 回头见
    - 就这样吧，再见

- intent: 订票
  examples: |
    - 我要一张去[上海]{"entity": "city", "role": "to"}的票
    - 帮我订[明天](day)从[北京]{"entity": "city", "role": "from"}到[南京]{"entity": "city", "role": "to"}的火车
    - 买一张从[广州]{"entity": "city", "role": "from"}到[深圳]{"entity": "city", "role": "to"}的车票
    - [后天](day)去[杭州]{"entity": "city", "role": "to"}还有票吗
    - 订一张[星期五](day)从[成都]{"entity": "city", "role": "from"}出发的高铁票
    - 我想从[上海]{"entity": "city", "role": "from"}坐火车去[北京]{"entity": "city", "role": "to"}
    - 给我买[今天](day)到[武汉]{"entity": "city", "role": "to"}的票
    - 从[南京]{"entity": "city", "role": "from"}到[魔都]{"entity": "city", "role": "to"}的车票多少钱
    - 我要订从[杭州]{"entity": "city", "role": "from"}去[成都]{"entity": "city", "role": "to"}的票
    - 帮我买张去[广州]{"entity": "city", "role": "to"}的高铁票
    - [周六](day)从[武汉]{"entity": "city", "role": "from"}出发到[西安]{"entity": "city", "role": "to"}
    - 从[深圳]{"entity": "city", "role": "from"}出发的车还有座位吗
    - 我想订火车票

- intent: 查天气
  examples: |
    - [北京](city)[今天](day)天气怎么样
    - [明天](day)[上海](city)会下雨吗
    - 查一下[杭州](city)的天气
    - [星期五](day)在[南京](city)要带伞吗
    - [成都](city)[后天](day)多少度
    - [广州](city)现在热不热
    - [周六](day)的天气好吗
    - [帝都](city)[明天](day)冷不冷
    - 告诉我[西安](city)的气温
    - 外面在下雨吗

- intent: faq/行李
  examples: |
    - 可以带多少行李
    - 行李有重量限制吗
    - 大箱子能带上车吗
    - 行李超重怎么办
    - 箱子放在哪里

- intent: faq/退票
  examples: |
    - 怎么退票
    - 退票要手续费吗
    - 开车以后还能退吗
    - 退款多久到账
    - 不想去了可以退钱吗

- synonym: 北京
  examples: |
    - 帝都

- synonym: 上海
  examples: |
    - 魔都

- lookup: city
  examples: |
    - 北京
    - 上海
    - 广州
    - 深圳
    - 南京
    - 杭州
    - 成都
    - 武汉
    - 西安
    - 重庆
    - 天津
    - 帝都
    - 魔都

responses:
  utter_faq/行李:
  - text: 每位旅客可以免费携带二十公斤行李。
  utter_faq/退票:
  - text: 开车前都可以退票，票款三天内退回。
