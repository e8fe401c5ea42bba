echo {{ 'abc' | md5 }} {{ opts.name }}
