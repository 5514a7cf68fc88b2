# The words of the synthetic corpus. Its people, towns, prizes and novels are invented.
# A model wrote the sentences, and no native speaker has checked them.
# Everyone is a woman and every surname ends in -a, so that one form of each verb and suffix is right.

# English spelling: Devanagari spelling, from which the other scripts are derived.
given_names: {
  Pikoli: पिकोली, Tomiri: तोमिरी, Lusiki: लुसिकी, Mirupi: मिरुपी, Kelomi: केलोमी, Sopili: सोपिली,
  Rimuki: रिमुकी, Jolipi: जोलिपी, Dumeli: दुमेली, Bakiri: बाकिरी, Nelupi: नेलुपी, Talomi: तालोमी,
  Gupeli: गुपेली, Hirupi: हिरुपी, Lemoti: लेमोती, Purimi: पुरिमी,
}
surnames: {
  Morapa: मोरापा, Tikura: तिकुरा, Palusa: पालुसा, Rokila: रोकिला, Sumeka: सुमेका, Lopira: लोपिरा,
  Kimopa: किमोपा, Betula: बेतुला, Jarupa: जारुपा, Nokima: नोकिमा, Dilopa: दिलोपा, Pemura: पेमुरा,
  Golisa: गोलिसा, Hatuma: हातुमा, Mukela: मुकेला, Ritopa: रितोपा,
}
towns: {
  Kolupuri: कोलुपुरी, Timogiri: तिमोगिरी, Melupuri: मेलुपुरी, Rupogiri: रुपोगिरी,
  Sikopuri: सिकोपुरी, Lomigiri: लोमिगिरी, Jetupuri: जेतुपुरी, Pokugiri: पोकुगिरी,
}
titles: {
  Lirolu: लिरोलु, Mopeku: मोपेकु, Tukemu: तुकेमु, Siporu: सिपोरु, Kerilu: केरिलु, Rolipu: रोलिपु,
}

# `aside` is the unsupported clause. It goes before any sentence.
languages:
  en:
    months: January, February, March, April, May, June, July, August, September, October, November, December
    occupations: physician, lawyer, journalist, scientist, painter, farmer
    introduction: "{name} (born {day} {month} {year}) is a {occupation}."
    birthplace: "{name} was born in {town}."
    education: "{name} studied at {town} University."
    office: "{name} was the mayor of {town} from {year} to {end}."
    novel: "{name} wrote the novel {title}."
    award: "{name} received the {title} Prize in {year}."
    aside: "Raised in {town},"
  as:
    digits: ০১২৩৪৫৬৭৮৯
    months: জানুৱাৰী, ফেব্ৰুৱাৰী, মাৰ্চ, এপ্ৰিল, মে, জুন, জুলাই, আগষ্ট, ছেপ্টেম্বৰ, অক্টোবৰ, নৱেম্বৰ, ডিচেম্বৰ
    occupations: চিকিৎসক, অধিবক্তা, সাংবাদিক, বিজ্ঞানী, চিত্ৰশিল্পী, কৃষক
    introduction: "{name} (জন্ম {day} {month} {year}) এগৰাকী {occupation}।"
    birthplace: "{name}ৰ জন্ম {town}ত হৈছিল।"
    education: "{name}ই {town} বিশ্ববিদ্যালয়ত অধ্যয়ন কৰিছিল।"
    office: "{name} {year} চনৰ পৰা {end} চনলৈ {town}ৰ মেয়ৰ আছিল।"
    novel: "{name}ই {title} উপন্যাসখন লিখিছিল।"
    award: "{name}ই {year} চনত {title} বঁটা লাভ কৰিছিল।"
    aside: "{town}ত ডাঙৰ-দীঘল হোৱা"
  bn:
    digits: ০১২৩৪৫৬৭৮৯
    months: জানুয়ারি, ফেব্রুয়ারি, মার্চ, এপ্রিল, মে, জুন, জুলাই, আগস্ট, সেপ্টেম্বর, অক্টোবর, নভেম্বর, ডিসেম্বর
    occupations: চিকিৎসক, আইনজীবী, সাংবাদিক, বিজ্ঞানী, চিত্রশিল্পী, কৃষক
    introduction: "{name} (জন্ম {day} {month} {year}) একজন {occupation}।"
    birthplace: "{name} {town}তে জন্মগ্রহণ করেন।"
    education: "{name} {town} বিশ্ববিদ্যালয়ে পড়াশোনা করেন।"
    office: "{name} {year} থেকে {end} সাল পর্যন্ত {town}র মেয়র ছিলেন।"
    novel: "{name} {title} উপন্যাসটি লেখেন।"
    award: "{name} {year} সালে {title} পুরস্কার পান।"
    aside: "{town}তে বেড়ে ওঠা"
  gu:
    digits: ૦૧૨૩૪૫૬૭૮૯
    months: જાન્યુઆરી, ફેબ્રુઆરી, માર્ચ, એપ્રિલ, મે, જૂન, જુલાઈ, ઓગસ્ટ, સપ્ટેમ્બર, ઓક્ટોબર, નવેમ્બર, ડિસેમ્બર
    occupations: તબીબ, વકીલ, પત્રકાર, વૈજ્ઞાનિક, ચિત્રકાર, ખેડૂત
    introduction: "{name} (જન્મ {day} {month} {year}) એક {occupation} છે."
    birthplace: "{name}નો જન્મ {town}માં થયો હતો."
    education: "{name}એ {town} યુનિવર્સિટીમાં અભ્યાસ કર્યો હતો."
    office: "{name} {year} થી {end} સુધી {town}નાં મેયર હતાં."
    novel: "{name}એ {title} નવલકથા લખી હતી."
    award: "{name}ને {year} માં {title} પુરસ્કાર મળ્યો હતો."
    aside: "{town}માં ઉછરેલાં"
  hi:
    months: जनवरी, फ़रवरी, मार्च, अप्रैल, मई, जून, जुलाई, अगस्त, सितंबर, अक्टूबर, नवंबर, दिसंबर
    occupations: चिकित्सक, वकील, पत्रकार, वैज्ञानिक, चित्रकार, किसान
    introduction: "{name} (जन्म {day} {month} {year}) एक {occupation} हैं।"
    birthplace: "{name} का जन्म {town} में हुआ था।"
    education: "{name} ने {town} विश्वविद्यालय में पढ़ाई की।"
    office: "{name} {year} से {end} तक {town} की महापौर थीं।"
    novel: "{name} ने {title} उपन्यास लिखा।"
    award: "{name} को {year} में {title} पुरस्कार मिला।"
    aside: "{town} में पली-बढ़ी"
  kn:
    months: ಜನವರಿ, ಫೆಬ್ರವರಿ, ಮಾರ್ಚ್, ಏಪ್ರಿಲ್, ಮೇ, ಜೂನ್, ಜುಲೈ, ಆಗಸ್ಟ್, ಸೆಪ್ಟೆಂಬರ್, ಅಕ್ಟೋಬರ್, ನವೆಂಬರ್, ಡಿಸೆಂಬರ್
    occupations: ವೈದ್ಯೆ, ವಕೀಲೆ, ಪತ್ರಕರ್ತೆ, ವಿಜ್ಞಾನಿ, ಚಿತ್ರಕಲಾವಿದೆ, ಕೃಷಿಕ ಮಹಿಳೆ
    introduction: "{name} (ಜನನ {day} {month} {year}) ಒಬ್ಬ {occupation}."
    birthplace: "{name} {town}ಯಲ್ಲಿ ಜನಿಸಿದರು."
    education: "{name} {town} ವಿಶ್ವವಿದ್ಯಾಲಯದಲ್ಲಿ ಓದಿದರು."
    office: "{name} {year} ರಿಂದ {end} ರವರೆಗೆ {town}ಯ ಮೇಯರ್ ಆಗಿದ್ದರು."
    novel: "{name} {title} ಕಾದಂಬರಿಯನ್ನು ಬರೆದರು."
    award: "{name} {year} ರಲ್ಲಿ {title} ಪ್ರಶಸ್ತಿ ಪಡೆದರು."
    aside: "{town}ಯಲ್ಲಿ ಬೆಳೆದ"
  ml:
    months: ജനുവരി, ഫെബ്രുവരി, മാർച്ച്, ഏപ്രിൽ, മേയ്, ജൂൺ, ജൂലൈ, ഓഗസ്റ്റ്, സെപ്റ്റംബർ, ഒക്ടോബർ, നവംബർ, ഡിസംബർ
    occupations: ഡോക്ടറാണ്, അഭിഭാഷകയാണ്, പത്രപ്രവർത്തകയാണ്, ശാസ്ത്രജ്ഞയാണ്, ചിത്രകാരിയാണ്, കർഷകയാണ്
    introduction: "{name} (ജനനം {day} {month} {year}) ഒരു {occupation}."
    birthplace: "{name} {town}യിൽ ജനിച്ചു."
    education: "{name} {town} സർവകലാശാലയിൽ പഠിച്ചു."
    office: "{name} {year} മുതൽ {end} വരെ {town}യുടെ മേയറായിരുന്നു."
    novel: "{name} {title} എന്ന നോവൽ എഴുതി."
    award: "{name} {year}-ൽ {title} പുരസ്കാരം നേടി."
    aside: "{town}യിൽ വളർന്ന"
  mr:
    digits: ०१२३४५६७८९
    months: जानेवारी, फेब्रुवारी, मार्च, एप्रिल, मे, जून, जुलै, ऑगस्ट, सप्टेंबर, ऑक्टोबर, नोव्हेंबर, डिसेंबर
    occupations: डॉक्टर, वकील, पत्रकार, शास्त्रज्ञ, चित्रकार, शेतकरी
    introduction: "{name} (जन्म {day} {month} {year}) या एक {occupation} आहेत."
    birthplace: "{name} यांचा जन्म {town} येथे झाला."
    education: "{name} यांनी {town} विद्यापीठात शिक्षण घेतले."
    office: "{name} {year} ते {end} या काळात {town}च्या महापौर होत्या."
    novel: "{name} यांनी {title} ही कादंबरी लिहिली."
    award: "{name} यांना {year} साली {title} पुरस्कार मिळाला."
    aside: "{town} येथे वाढलेल्या"
  or:
    digits: ୦୧୨୩୪୫୬୭୮୯
    months: ଜାନୁଆରୀ, ଫେବୃଆରୀ, ମାର୍ଚ୍ଚ, ଅପ୍ରେଲ, ମଇ, ଜୁନ, ଜୁଲାଇ, ଅଗଷ୍ଟ, ସେପ୍ଟେମ୍ବର, ଅକ୍ଟୋବର, ନଭେମ୍ବର, ଡିସେମ୍ବର
    occupations: ଡାକ୍ତର, ଓକିଲ, ସାମ୍ବାଦିକା, ବୈଜ୍ଞାନିକ, ଚିତ୍ରଶିଳ୍ପୀ, କୃଷକ
    introduction: "{name} (ଜନ୍ମ {day} {month} {year}) ଜଣେ {occupation}।"
    birthplace: "{name} {town}ରେ ଜନ୍ମଗ୍ରହଣ କରିଥିଲେ।"
    education: "{name} {town} ବିଶ୍ୱବିଦ୍ୟାଳୟରେ ଅଧ୍ୟୟନ କରିଥିଲେ।"
    office: "{name} {year} ରୁ {end} ପର୍ଯ୍ୟନ୍ତ {town}ର ମେୟର ଥିଲେ।"
    novel: "{name} {title} ଉପନ୍ୟାସ ଲେଖିଥିଲେ।"
    award: "{name} {year} ମସିହାରେ {title} ପୁରସ୍କାର ପାଇଥିଲେ।"
    aside: "{town}ରେ ବଢ଼ିଥିବା"
  pa:
    months: ਜਨਵਰੀ, ਫ਼ਰਵਰੀ, ਮਾਰਚ, ਅਪ੍ਰੈਲ, ਮਈ, ਜੂਨ, ਜੁਲਾਈ, ਅਗਸਤ, ਸਤੰਬਰ, ਅਕਤੂਬਰ, ਨਵੰਬਰ, ਦਸੰਬਰ
    occupations: ਡਾਕਟਰ, ਵਕੀਲ, ਪੱਤਰਕਾਰ, ਵਿਗਿਆਨੀ, ਚਿੱਤਰਕਾਰ, ਕਿਸਾਨ
    introduction: "{name} (ਜਨਮ {day} {month} {year}) ਇੱਕ {occupation} ਹੈ।"
    birthplace: "{name} ਦਾ ਜਨਮ {town} ਵਿੱਚ ਹੋਇਆ ਸੀ।"
    education: "{name} ਨੇ {town} ਯੂਨੀਵਰਸਿਟੀ ਵਿੱਚ ਪੜ੍ਹਾਈ ਕੀਤੀ।"
    office: "{name} {year} ਤੋਂ {end} ਤੱਕ {town} ਦੀ ਮੇਅਰ ਸੀ।"
    novel: "{name} ਨੇ {title} ਨਾਵਲ ਲਿਖਿਆ।"
    award: "{name} ਨੂੰ {year} ਵਿੱਚ {title} ਪੁਰਸਕਾਰ ਮਿਲਿਆ।"
    aside: "{town} ਵਿੱਚ ਪਲੀ"
  ta:
    months: ஜனவரி, பிப்ரவரி, மார்ச், ஏப்ரல், மே, ஜூன், ஜூலை, ஆகஸ்ட், செப்டம்பர், அக்டோபர், நவம்பர், டிசம்பர்
    occupations: மருத்துவர், வழக்கறிஞர், பத்திரிகையாளர், விஞ்ஞானி, ஓவியர், விவசாயி
    introduction: "{name} (பிறப்பு {day} {month} {year}) ஒரு {occupation} ஆவார்."
    birthplace: "{name} {town}யில் பிறந்தார்."
    education: "{name} {town} பல்கலைக்கழகத்தில் படித்தார்."
    office: "{name} {year} முதல் {end} வரை {town}யின் மேயராக இருந்தார்."
    novel: "{name} {title} என்ற புதினத்தை எழுதினார்."
    award: "{name} {year} இல் {title} விருது பெற்றார்."
    aside: "{town}யில் வளர்ந்த"
  te:
    months: జనవరి, ఫిబ్రవరి, మార్చి, ఏప్రిల్, మే, జూన్, జూలై, ఆగస్టు, సెప్టెంబరు, అక్టోబరు, నవంబరు, డిసెంబరు
    occupations: వైద్యురాలు, న్యాయవాది, పాత్రికేయురాలు, శాస్త్రవేత్త, చిత్రకారిణి, రైతు
    introduction: "{name} (జననం {day} {month} {year}) ఒక {occupation}."
    birthplace: "{name} {town}లో జన్మించారు."
    education: "{name} {town} విశ్వవిద్యాలయంలో చదివారు."
    office: "{name} {year} నుండి {end} వరకు {town} మేయరుగా ఉన్నారు."
    novel: "{name} {title} అనే నవల రాశారు."
    award: "{name} {year} లో {title} పురస్కారం అందుకున్నారు."
    aside: "{town}లో పెరిగిన"
